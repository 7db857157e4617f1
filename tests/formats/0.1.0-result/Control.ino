/* Steps g every 300.0 seconds. Fill in readInputs and writeOutputs.
 */
#include <g.h>

const uint32_t PERIOD = 300000000UL; /* in micros() */

g_t controller;
uint32_t due;
uint32_t overruns = 0; /* periods in which no step began */

/* In the machine's units. NAN means that a reading is missing. */
void readInputs(float in[])
{
    in[g_IN_air] = NAN; /* "air" */
}

void writeOutputs(const float out[])
{
    (void)out[g_OUT_heater]; /* "heater" */
}

void setup()
{
    Serial.begin(115200);
    pinMode(LED_BUILTIN, OUTPUT);
    g_reset(&controller);
    due = micros();
}

void loop()
{
    /* The difference is right even when the clock has wrapped round. */
    const int32_t late = (int32_t)(micros() - due);
    if (late < 0) {
        return;
    }
    const uint32_t skipped = (uint32_t)late / PERIOD;
    due += (skipped + 1) * PERIOD;

    float in[g_INPUTS], out[g_OUTPUTS];
    readInputs(in);
    const int missing = g_step_float(&controller, in, out);
    writeOutputs(out);
    digitalWrite(LED_BUILTIN, missing ? HIGH : LOW);

    overruns += skipped;
    /* Only if the line fits the buffer, since waiting for the port would cause more overruns. */
    if (skipped > 0 && Serial.availableForWrite() >= 24) {
        Serial.print(F("overruns: "));
        Serial.println(overruns);
    }
}
