/* A tank as an FMU of both versions and both interface types, which returns an error for any call
 * that the standard forbids. Keywords in the instantiation token select faults and events.
 *
 * level' = gear * inflow - demand - leak * level + weights . flows
 */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OK, WARNING, DISCARD, ERROR };
enum { INSTANTIATED, CONFIGURATION, INITIALIZATION, STEP, EVENT, CONTINUOUS, TERMINATED };
/* Value references. FLOWS and WEIGHTS are arrays of two. */
enum { TIME, INFLOW, DEMAND, LEVEL, LEAK, GEAR, SCALE, FLOWS, WEIGHTS = 9, VALUE_COUNT = 11 };

typedef struct {
    char token[64];
    bool is_model_exchange;
    int mode;
    double next_dose_time, values[VALUE_COUNT];
} Tank;

static double static_level;

static bool has_option(Tank *tank, const char *keyword) { return strstr(tank->token, keyword); }

static void set_defaults(Tank *tank)
{
    static const double defaults[VALUE_COUNT] = {
        [LEAK] = 0.2, [GEAR] = 1, [SCALE] = 1, [WEIGHTS] = 1, [WEIGHTS + 1] = 3};
    memcpy(tank->values, defaults, sizeof defaults);
    tank->mode = INSTANTIATED;
    tank->next_dose_time = 0.75;
    if (has_option(tank, "static")) tank->values[LEVEL] = static_level;
}

static Tank *create_tank(const char *token, bool is_model_exchange)
{
    if (strstr(token, "once")) {
        if (getenv("STRICT_FMU_INSTANTIATED")) return NULL;
        setenv("STRICT_FMU_INSTANTIATED", "1", 1);
    }
    Tank *tank = calloc(1, sizeof *tank);
    strncpy(tank->token, token, sizeof tank->token - 1);
    tank->is_model_exchange = is_model_exchange;
    set_defaults(tank);
    return tank;
}

static int reset_tank(Tank *tank)
{
    if (has_option(tank, "warning")) return WARNING;
    if (has_option(tank, "error")) return ERROR;
    const double level = static_level = tank->values[LEVEL];
    set_defaults(tank);
    if (has_option(tank, "leaky")) tank->values[LEVEL] = level;
    return OK;
}

static int change_mode(Tank *tank, int from, int to)
{
    if (tank->mode != from) return ERROR;
    tank->mode = to;
    return OK;
}

static int set_value(Tank *tank, unsigned reference, double value)
{
    const int mode = tank->mode;
    bool is_allowed = mode == INITIALIZATION || mode == STEP || mode == EVENT;
    if (reference == LEVEL || reference == LEAK || reference >= WEIGHTS)
        is_allowed = mode == INSTANTIATED || mode == INITIALIZATION;
    if (reference == SCALE) is_allowed = mode == CONFIGURATION;
    if (reference == GEAR && value != 1 && value != 2 && value != 10) is_allowed = false;
    tank->values[reference] = value;
    return is_allowed ? OK : ERROR;
}

static double compute_derivative(Tank *tank)
{
    const double *v = tank->values;
    return v[SCALE] * v[GEAR] * v[INFLOW] - v[DEMAND] - v[LEAK] * v[LEVEL]
        + v[WEIGHTS] * v[FLOWS] + v[WEIGHTS + 1] * v[FLOWS + 1];
}

static int advance_tank(Tank *tank, double time, double step_size)
{
    if (tank->mode != STEP || fabs(time - tank->values[TIME]) > 1e-9) return ERROR;
    tank->values[LEVEL] += step_size * compute_derivative(tank);
    tank->values[TIME] += step_size;
    return OK;
}

/* With "events", a dose of 0.1 is added every 0.75 s, and the tank empties when it reaches 1. */
static int update_states(Tank *tank)
{
    if (has_option(tank, "events")) {
        if (tank->values[TIME] >= tank->next_dose_time) {
            tank->values[LEVEL] += 0.1;
            tank->next_dose_time += 0.75;
        }
        if (tank->values[LEVEL] >= 1) tank->values[LEVEL] = 0;
    }
    return tank->mode == EVENT ? OK : ERROR;
}

#define SHARED(V) \
    void fmi##V##FreeInstance(Tank *t) { free(t); } \
    int fmi##V##Reset(Tank *t) { return reset_tank(t); } \
    int fmi##V##Terminate(Tank *t) { return t->mode < STEP ? ERROR : change_mode(t, t->mode, TERMINATED); } \
    int fmi##V##EnterInitializationMode(Tank *t) { return change_mode(t, INSTANTIATED, INITIALIZATION); } \
    int fmi##V##ExitInitializationMode(Tank *t) { return change_mode(t, INITIALIZATION, t->is_model_exchange ? EVENT : STEP); } \
    int fmi##V##EnterEventMode(Tank *t) { return change_mode(t, CONTINUOUS, EVENT); } \
    int fmi##V##EnterContinuousTimeMode(Tank *t) { return change_mode(t, EVENT, CONTINUOUS); } \
    int fmi##V##SetTime(Tank *t, double time) { t->values[TIME] = time; return OK; } \
    int fmi##V##SetContinuousStates(Tank *t, double *x) { t->values[LEVEL] = *x; return t->mode == CONTINUOUS ? OK : ERROR; } \
    int fmi##V##GetContinuousStates(Tank *t, double *x) { *x = t->values[LEVEL]; return OK; } \
    int fmi##V##GetNominalsOfContinuousStates(Tank *t, double *x) { *x = 1; return OK; } \
    int fmi##V##GetEventIndicators(Tank *t, double *z) { *z = t->values[LEVEL] - 1; return OK; }
SHARED(2)
SHARED(3)

#define ACCESSORS(V, NAME, TYPE) \
    int fmi##V##Get##NAME(Tank *t, const unsigned *references, size_t count, TYPE *values) { \
        for (size_t i = 0; i < count; i++) \
            for (int j = 0; j <= (references[i] >= FLOWS); j++) *values++ = t->values[references[i] + j]; \
        return OK; \
    } \
    int fmi##V##Set##NAME(Tank *t, const unsigned *references, size_t count, const TYPE *values, size_t value_count) { \
        const TYPE *first = values; \
        for (size_t i = 0; i < count; i++) \
            for (int j = 0; j <= (references[i] >= FLOWS); j++) \
                if (set_value(t, references[i] + j, *values++)) return ERROR; \
        return V == 2 || values - first == value_count ? OK : ERROR; \
    }
ACCESSORS(2, Real, double)
ACCESSORS(2, Integer, int)
ACCESSORS(3, Float64, double)
ACCESSORS(3, Int64, int64_t)

void *fmi2Instantiate(char *name, int type, char *token) { return create_tank(token, type == 0); }
void *fmi3InstantiateCoSimulation(char *name, char *token) { return create_tank(token, false); }
void *fmi3InstantiateModelExchange(char *name, char *token) { return create_tank(token, true); }
int fmi3EnterConfigurationMode(Tank *t) { return change_mode(t, INSTANTIATED, CONFIGURATION); }
int fmi3ExitConfigurationMode(Tank *t) { return change_mode(t, CONFIGURATION, INSTANTIATED); }
int fmi2DoStep(Tank *t, double time, double step_size) { return advance_tank(t, time, step_size); }

int fmi3DoStep(Tank *t, double time, double step_size, bool no_rollback, bool *event, bool *terminate)
{
    const int status = advance_tank(t, time, step_size);
    *terminate = has_option(t, "discard") && time >= 1;
    return *terminate ? DISCARD : status;
}

int fmi2GetDerivatives(Tank *t, double *derivative)
{
    *derivative = compute_derivative(t);
    return has_option(t, "singular") && t->values[TIME] > 1.2 ? ERROR : OK;
}

int fmi3GetContinuousStateDerivatives(Tank *t, double *derivative) { return fmi2GetDerivatives(t, derivative); }

int fmi2NewDiscreteStates(Tank *t, struct { int flags[5]; double time; } *info)
{
    const int status = update_states(t);
    info->flags[4] = has_option(t, "events");
    info->time = t->next_dose_time;
    return status;
}

int fmi3UpdateDiscreteStates(Tank *t, bool *repeat, bool *terminate, bool *nominals, bool *values,
                             bool *has_time, double *time)
{
    const int status = update_states(t);
    *has_time = has_option(t, "events");
    *time = t->next_dose_time;
    return status;
}
