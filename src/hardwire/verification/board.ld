/* The memory map of a micro:bit. The program must have no initialized data. */
MEMORY { flash (rx) : ORIGIN = 0, LENGTH = 256K  ram (rw) : ORIGIN = 0x20000000, LENGTH = 16K }
ENTRY(start)
SECTIONS {
    .text : { LONG(ORIGIN(ram) + LENGTH(ram)) LONG(start | 1) *(.text*) *(.rodata*) } > flash
    .bss : { *(.bss*) } > ram
}
