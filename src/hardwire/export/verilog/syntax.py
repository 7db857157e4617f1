"""Verilog syntax: reserved names, widths and literals.

Every value is signed, because one unsigned operand would make a whole expression unsigned.
"""

from hardwire.machine.ranges import Range

# SystemVerilog keywords are included, because many tools parse every file as SystemVerilog.
_KEYWORDS = """
accept_on alias always always_comb always_ff always_latch and assert assign assume automatic before
begin bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle checker class
clocking cmos config const constraint context continue cover covergroup coverpoint cross deassign
default defparam design disable dist do edge else end endcase endchecker endclass endclocking
endconfig endfunction endgenerate endgroup endinterface endmodule endpackage endprimitive endprogram
endproperty endsequence endspecify endtable endtask enum event eventually expect export extends
extern final first_match for force foreach forever fork forkjoin function generate genvar global
highz0 highz1 if iff ifnone ignore_bins illegal_bins implements implies import incdir include
initial inout input inside instance int integer interconnect interface intersect join join_any
join_none large let liblist library local localparam logic longint macromodule matches medium
modport module nand negedge nettype new nexttime nmos nor noshowcancelled not notif0 notif1 null or
output package packed parameter pmos posedge primitive priority program property protected pull0
pull1 pulldown pullup pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence
rcmos real realtime ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0
rtranif1 s_always s_eventually s_nexttime s_until s_until_with scalared sequence shortint shortreal
showcancelled signed small soft solve specify specparam static string strong strong0 strong1 struct
super supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout time
timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef union
unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait wait_order
wand weak weak0 weak1 while wildcard wire with within wor xnor xor
bool wreal std process mailbox semaphore
"""
RESERVED_SIGNAL_NAMES = (
    "clk", "reset", "restart", "valid", "done", "missing", "state", "label", "reward", "punish",
    "random", "unused", "saved", "stored", "restore", "refused",
)  # fmt: skip


def make_module_name(name: str) -> str:
    """Return `name`, with a suffix if it is a keyword or the name of a fixed signal."""
    return f"{name}_machine" if name in (*_KEYWORDS.split(), *RESERVED_SIGNAL_NAMES) else name


def compute_width(value_range: Range) -> int:
    """Return the number of bits that represent `value_range` in two's complement."""
    return 1 + max((~bound if bound < 0 else bound).bit_length() for bound in value_range)


def format_type(width: int) -> str:
    return f"signed [{width - 1}:0]"


def format_literal(number: int, width: int) -> str:
    sign = "-" if number < 0 else ""
    return f"{sign}{width}'sd{abs(number)}"
