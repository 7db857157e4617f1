/* Boiler.h: an integer state machine, written by hardwire 0.1.0.
 * To change it, change the machine and export it again.
 *
 * Call Boiler_reset once, then Boiler_step or Boiler_step_float
 * every 300.0 seconds.
 */
/* Learned from log.csv, with seed 0. */
#ifndef HARDWIRE_Boiler_H
#define HARDWIRE_Boiler_H

#include <stdint.h>

#define Boiler_MISSING INT16_MIN /* the code of a reading that is not there */
#define Boiler_PERIOD 300.0 /* seconds between steps */
#define Boiler_INPUTS 1
#define Boiler_OUTPUTS 1
#define Boiler_STATES 2
#define Boiler_LABELS 0

/* Positions in in[], and what each input's code means. */
enum {
    /* "air": (code + 37581) * 0.00048828125, for codes -15156 to 15155 */
    Boiler_IN_air = 0
};

/* Positions in out[], and what each output's code means. */
enum {
    /* "heater": a symbol, for codes 0 to 1; its safe code is 0 */
    Boiler_OUT_heater = 0
};

/* The symbols of "heater". */
enum {
    Boiler_SYM_heater_off = 0,
    Boiler_SYM_heater_on = 1
};

/* The states. The machine starts in the first. */
enum {
    Boiler_STATE_off = 0,
    Boiler_STATE_on = 1
};

typedef struct {
    int16_t code; /* the last good code */
    uint8_t grace; /* 3 after a good code, 1 less for each missing one; dead at 0 */
} Boiler_sensor_t;

/* All that one run of the machine remembers. */
typedef struct {
    Boiler_sensor_t in_air; /* "air" */
    uint8_t state; /* the state that the next step starts in */
} Boiler_t;

static inline int32_t Boiler_clip(int32_t x, int32_t low, int32_t high)
{
    return x < low ? low : x > high ? high : x;
}

/* A sensor is late for 2 missing readings. Then it is dead, as it is before its first. */
enum { Boiler_LATE = 1, Boiler_DEAD = 2 };

/* Counts a sensor's steps of grace, and returns its fault or 0. */
static inline int Boiler_watch(uint8_t *grace, int16_t code)
{
    if (code != Boiler_MISSING) {
        *grace = 3;
        return 0;
    }
    if (*grace > 1) {
        --*grace;
        return Boiler_LATE;
    }
    *grace = 0;
    return Boiler_DEAD;
}

/* Keeps a sensor's code, within its range, unless it is missing. Returns its fault or 0. */
static inline int Boiler_read(Boiler_sensor_t *sensor, int16_t code, int low, int high)
{
    if (code != Boiler_MISSING) {
        sensor->code = (int16_t)(code < low ? low : code > high ? high : code);
    }
    return Boiler_watch(&sensor->grace, code);
}

/* Tests the bits, because -ffast-math would take x != x to be false. */
static inline int Boiler_is_nan(float x)
{
    uint32_t bits = 0;
    for (unsigned i = 0; i < sizeof bits; i++) {
        ((unsigned char *)&bits)[i] = ((const unsigned char *)&x)[i];
    }
    return (bits & 0x7fffffffu) > 0x7f800000u;
}

/* floor(x * gain) - zero. The gain is a power of two, so the product is exact. */
static inline int16_t Boiler_code_linear(float x, float gain, int32_t zero)
{
    if (Boiler_is_nan(x)) {
        return Boiler_MISSING;
    }
    const float scaled = x * gain;
    const float bounded = scaled < -2e9f ? -2e9f : scaled > 2e9f ? 2e9f : scaled;
    int32_t whole = (int32_t)bounded;
    if ((float)whole > bounded) {
        whole--;
    }
    return (int16_t)(Boiler_clip(whole, zero - INT16_MAX, zero + INT16_MAX) - zero);
}

/* Puts the machine in its first state, with nothing remembered. */
static inline void Boiler_reset(Boiler_t *m)
{
    m->in_air.code = 0;
    m->in_air.grace = 0;
    m->state = Boiler_STATE_off;
}

/* One step, in codes. Any int16 is allowed in in[], which must not overlap out[].
 * Returns non-zero while a measurement is missing. */
static inline int Boiler_step(Boiler_t *m, const int16_t in[], int16_t out[])
{
    int faults = 0;
    faults |= Boiler_read(&m->in_air, in[Boiler_IN_air], -15156, 15155);

    if ((faults & Boiler_DEAD) == 0) {
        /* Take the first link that holds. */
        switch (m->state) {
        default: /* never, unless memory is damaged */
        case Boiler_STATE_off: {
            if (m->in_air.code <= -2766) {
                out[Boiler_OUT_heater] = Boiler_SYM_heater_on;
                m->state = Boiler_STATE_on;
            } else {
                out[Boiler_OUT_heater] = Boiler_SYM_heater_off;
            }
            break;
        }
        case Boiler_STATE_on: {
            if (m->in_air.code >= 3379) {
                out[Boiler_OUT_heater] = Boiler_SYM_heater_off;
                m->state = Boiler_STATE_off;
            } else {
                out[Boiler_OUT_heater] = Boiler_SYM_heater_on;
            }
            break;
        }
        }
    } else {
        /* A sensor is dead: hold still, with every output safe. */
        out[Boiler_OUT_heater] = Boiler_SYM_heater_off;
    }
    return faults != 0;
}

/* One step, in the user's units. A symbol is its position, and NaN is missing. */
static inline int Boiler_step_float(Boiler_t *m, const float in[], float out[])
{
    int16_t codes[Boiler_INPUTS], results[Boiler_OUTPUTS];
    codes[Boiler_IN_air] = Boiler_code_linear(in[Boiler_IN_air], 2048.0f, 37581);
    const int missing = Boiler_step(m, codes, results);
    out[Boiler_OUT_heater] = (float)results[Boiler_OUT_heater];
    return missing;
}

#define Boiler_SAVED_BYTES (sizeof(Boiler_t) + 4)

/* A CRC-32 of a saved run, which starts from a number that only this machine has. */
static inline uint32_t Boiler_check(const uint8_t saved[])
{
    uint32_t crc = 4181237739ul;
    for (uint32_t i = 0; i < sizeof(Boiler_t); i++) {
        crc ^= saved[i];
        for (int bit = 0; bit < 8; bit++) {
            crc = (uint32_t)((crc >> 1) ^ (crc & 1 ? 0xEDB88320ul : 0));
        }
    }
    return crc;
}

/* Writes all that a run remembers into Boiler_SAVED_BYTES bytes, to outlast a restart. */
static inline void Boiler_save(const Boiler_t *m, uint8_t saved[])
{
    for (uint32_t i = 0; i < sizeof *m; i++) {
        saved[i] = ((const uint8_t *)m)[i];
    }
    const uint32_t crc = Boiler_check(saved);
    for (uint32_t i = 0; i < 4; i++) {
        saved[sizeof *m + i] = (uint8_t)(crc >> 8 * i);
    }
}

/* Goes on from saved bytes. If they are another machine's or damaged, resets and returns non-zero. */
static inline int Boiler_restore(Boiler_t *m, const uint8_t saved[])
{
    const uint32_t crc = Boiler_check(saved);
    for (uint32_t i = 0; i < 4; i++) {
        if (saved[sizeof *m + i] != (uint8_t)(crc >> 8 * i)) {
            Boiler_reset(m);
            return 1;
        }
    }
    for (uint32_t i = 0; i < sizeof *m; i++) {
        ((uint8_t *)m)[i] = saved[i];
    }
    return 0;
}

/* The label of the terminal that the machine has reached, or -1. */
static inline int Boiler_label(const Boiler_t *m)
{
    (void)m;
    return -1;
}

#endif
