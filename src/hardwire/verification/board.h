/* Board support for a test driver: constant storage, character output, a cycle counter and exit. */
#include <stdint.h>

#if defined(__AVR__)
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>
#define ROWS PROGMEM
#define WORD(item) ((int16_t)pgm_read_word(&(item)))
static volatile uint16_t overflow_count;
ISR(TIMER1_OVF_vect) { overflow_count++; }
static void put(char c)
{
    UCSR0B = 1 << TXEN0;
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = (uint8_t)c;
}
static inline __attribute__((always_inline)) void start_clock(void)
{
    overflow_count = TCNT1 = 0;
    TIMSK1 = 1 << TOIE1;
    sei();
    TCCR1B = 1 << CS10;
}
static inline __attribute__((always_inline)) uint32_t stop_clock(void)
{
    const uint16_t count = TCNT1;
    TCCR1B = 0;
    return (uint32_t)overflow_count << 16 | count;
}
static int finish(void)
{
    cli(); /* simavr exits when the CPU sleeps with interrupts disabled. */
    sleep_cpu();
    return 0;
}
#else
#define ROWS
#define WORD(item) (item)
#define start_clock()
#define stop_clock() 0u
#if defined(__arm__) && !__STDC_HOSTED__
static void semihost(int operation, uintptr_t argument)
{
    register int r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
static void put(char c) { semihost(0x03, (uintptr_t)&c); } /* SYS_WRITEC */
static int finish(void)
{
    semihost(0x18, 0x20026); /* SYS_EXIT, with ADP_Stopped_ApplicationExit */
    return 0;
}
#define main start
#else
#include <stdio.h>
static void put(char c) { putchar(c); }
static int finish(void) { return 0; }
#endif
#endif

static void print(const char *text, uint32_t number)
{
    uint32_t divisor = 1;
    while (*text) {
        put(*text++);
    }
    while (number / divisor >= 10) {
        divisor *= 10;
    }
    for (; divisor; divisor /= 10) {
        put((char)('0' + number / divisor % 10));
    }
}
