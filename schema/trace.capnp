@0xcfec051a9fa87f92;
# The cudarr trace format, version 1. docs/trace-format.md describes the container and the step codec.
#
# A trace is a series of frames. Each frame has a kind, a subject and a count, and most hold one message from this file.
# Objects of one kind are numbered from 0 in file order, and a frame refers only to objects that precede it.
#
# Compatibility rules: a new field, or a new kind of frame, keeps the version, and older readers skip it. A new
# enumerant or union member keeps it too; an older reader that meets one asks for a newer cudarr. Anything that an older
# reader would misread needs a new version.
#
# A field whose comment begins "Optional" holds 0 for none, and otherwise 1 more than its value.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("cudarr::wire");

enum FrameKind {
  run @0;        # Run. The subject is its id, at most 1 more than any before. A later frame replaces an earlier one.
  kernels @1;    # Kernels. Here and in each frame that holds a list, the count is its length: 4,096 at most.
  stacks @2;     # Stacks.
  events @3;     # Events.
  source @4;     # Source.
  code @5;       # Code.
  warps @6;      # Warps.
  losses @7;     # Losses.
  steps @8;      # One chunk in the step codec. The subject is its warp, and the count its steps: 1 to 4,096.
  stop @9;       # Stop. The subject is its run, which has at most one. It follows all the steps of its warps.
  keyframe @10;  # The registers before a chunk, in the step codec. The subject is the chunk, counted warp by warp.
  summaries @11; # Summaries, of the chunks that follow those of the frame before. The subject is optional: the number
                 # of its marks, where all are barriers and all the chunks are of one warp.
  index @12;     # Index. The last frame.
}

struct Index {
  # Every frame before this one, in order and without gaps. The four lists have the same length.
  kinds @0 :List(UInt16);
  subjects @1 :List(UInt32);  # Each less the one before it, modulo 2^32.
  counts @2 :List(UInt16);
  sizes @3 :List(UInt32);  # Without the frame's header.
}

struct Dim3 {
  x @0 :UInt32;
  y @1 :UInt32;
  z @2 :UInt32;
}

struct Range {
  start @0 :UInt64;
  size @1 :UInt64;
}

enum Space { global @0; shared @1; local @2; constant @3; generic @4; }

# ---- The host

struct Run {
  # One process, run once. A file may hold several.
  program @0 :Text;  # The program's or script's name, never its arguments.
  process @1 :UInt32;
  rank @2 :UInt32;   # Optional.
  started @3 :Int64; # Seconds since 1970.
  recorderVersion @4 :Text;
  driverVersion @5 :Text;
  cudaVersion @6 :Text;
  devices @7 :List(Device);
  engine @8 :Engine;
  selection @9 :Text;  # The options that selected what to record. For a rerun, its purpose as text: see rerun.h.
  ending @10 :Ending;
  status @11 :Int32;   # The exit status or the signal.
  checks @12 :Text;    # Those of --check that were on, with commas between them.
  checkedLaunchCount @13 :UInt64;  # Optional: the launches that ran with the probes of bounds, uninit or nan.

  rerun :union {
    # Why `record --follow` added this run. cudarr 0.1.0 reads and writes only `selection`.
    none @14 :Void;
    redacted @15 :Void;
    warp @16 :WarpRerun;
    memory @17 :MemoryRerun;
  }

  struct WarpRerun {
    # Records this warp from its entry.
    launch @0 :UInt64;
    block @1 :Dim3;
    warp @2 :UInt32;
  }

  struct MemoryRerun {
    # Records the last writer of an address before launch `reader`. One of the first three identifies the allocation.
    name @0 :Text;       # Of a __device__ variable.
    number @1 :UInt64;   # Optional: among all allocations of the run.
    ordinal @2 :UInt64;  # From 1, among the allocations of the same kind and `size`.
    size @3 :UInt64;
    offset @4 :UInt64;
    reader @5 :UInt64;
    duringReader @6 :Bool;  # Writes of launch `reader` count too.
  }

  struct Device {
    name @0 :Text;
    architecture @1 :Text;
  }
  enum Engine { inline @0; step @1; coreDump @2; }
  enum Ending { unknown @0; exited @1; signalled @2; fault @3; hang @4; interrupted @5; ended @6; }
}

struct Kernels {
  items @0 :List(Kernel);

  struct Kernel {
    run @0 :UInt32;
    symbol @1 :Text;           # Mangled.
    registers @2 :UInt32;      # For each thread, as declared.
    parameterBase @3 :UInt32;  # Where the parameters begin in constant bank 0.
    parameters @4 :List(Parameter);
    staticShared @5 :UInt32;
    untraced @6 :Text;         # Why it ran uninstrumented; empty if it did not.
    # In a copy for sharing, 1 for each argument byte that the code does not read. Launches hold zeros there, which
    # mean unknown. An aligned 8-byte word in which such a byte is not zero is a pointer, and all of it is known.
    unreadArguments @7 :Data;
  }
  struct Parameter {
    offset @0 :UInt32;  # From the first parameter.
    size @1 :UInt32;
  }
}

struct Stacks {
  items @0 :List(List(Frame));  # Each has its innermost frame first, and may be empty.

  struct Frame {
    function @0 :Text;  # Each of these is empty or 0 where the host code has no debug information.
    file @1 :Text;
    line @2 :UInt32;
    object @3 :Text;    # The program or library, without its directory.
    offset @4 :UInt64;
    library @5 :Bool;   # Not the user's own code.
  }
}

struct Events {
  items @0 :List(Event);  # A run's events are in the order of its calls. One that waits is logged when it returns.

  struct Event {
    run @0 :UInt32;
    device @1 :UInt32;
    thread @2 :UInt32;  # Counts host threads from 1.
    stream @3 :UInt64;  # Counts streams from 1; 0 is the legacy default stream.
    time @4 :UInt64;    # Nanoseconds since the event before it in this frame, modulo 2^64; the first, since the run began.
    asynchronous @5 :Bool;
    stack @6 :UInt32;
    gapBefore @38 :Gap; # Absent if no call is missing since the previous event of the run.
    union {
      launch :group {
        id @7 :UInt64;     # Counts the run's launches from 1.
        kernel @8 :UInt32;
        grid @9 :Dim3;
        block @10 :Dim3;
        dynamicShared @11 :UInt32;
        arguments @12 :Data;  # As the kernel's parameters say. Bytes past its end were redacted or not seen.
        graph @13 :UInt64;    # Counts graphs from 1; 0 for a direct launch.
        replay @14 :UInt64;   # Counts that graph's launches from 1.
      }
      allocation :group {
        address @15 :UInt64;
        size @16 :UInt64;
        kind @17 :MemoryKind;
        name @18 :Text;       # Of a __device__ variable.
        parent @19 :UInt64;   # Optional: the allocation from which a caching allocator suballocated this one.
        exported @39 :Bool;   # Another process or device was given access at some time in its lifetime.
      }
      free :group {
        address @20 :UInt64;
        nested @21 :Bool;     # Of an allocation that has a parent.
      }
      copy :group {
        kind @22 :CopyKind;
        destination @23 :UInt64;  # 0 for a CUDA array, as is the source.
        source @24 :UInt64;
        size @25 :UInt64;         # Of each row.
        rows @26 :UInt64 = 1;
        destinationPitch @27 :UInt64;
        sourcePitch @28 :UInt64;
      }
      memset :group {
        destination @29 :UInt64;
        size @30 :UInt64;         # Of each row, in bytes.
        rows @31 :UInt64 = 1;
        pitch @32 :UInt64;
        value @33 :UInt32;
        valueSize @34 :UInt8;     # 1, 2 or 4.
      }
      order :group {
        kind @35 :OrderKind;
        event @36 :UInt64;        # Counts CUDA events from 1.
        flags @37 :UInt32;        # Of a new stream: bit 0 is CU_STREAM_NON_BLOCKING.
      }
    }
  }
  struct Gap {
    dropped @0 :Bool;    # Events were logged here and then removed. The fields after the flags summarize them.
    uncounted @1 :Bool;  # With dropped: there is no summary, so any events may be missing, or none.
    unlogged @2 :Bool;   # Work that was never logged may have run here, and may have written any memory.
    firstLaunch @3 :UInt64;
    launchCount @4 :UInt64;
    allocationCount @5 :UInt64;
    written @6 :List(Range);  # A superset of the destinations of the dropped copies and memsets. At most 256.
  }
  enum MemoryKind { device @0; pinned @1; managed @2; pool @3; mapped @4; variable @5; }
  enum CopyKind { hostToDevice @0; deviceToHost @1; deviceToDevice @2; hostToHost @3; }
  enum OrderKind {
    streamCreate @0; streamDestroy @1; eventRecord @2; streamWaitEvent @3;
    streamSynchronize @4; eventSynchronize @5; deviceSynchronize @6;
  }
}

struct Source {
  path @0 :Text;    # As code and host frames name it. A reader never opens it.
  text @1 :Text;    # The file's bytes, which need not be UTF-8. The same holds for all text in a trace.
  edited @2 :Bool;  # Its size or time differed from what the compiler saw.
  omittedLines @3 :Data;  # In a copy for sharing, 1 for each line that is empty in `text` because it was left out.
}

struct Losses {
  items @0 :List(Loss);

  struct Loss {
    # Something that was not recorded, was lost, or was taken out for sharing.
    run @0 :UInt32;
    name @1 :Text;    # A stable key for scripts.
    count @2 :UInt64;
    detail @3 :Text;  # A human-readable description.
  }
}

# ---- Code

using Register = UInt16;
# 256 times its kind plus its number. The kinds are 1 general, 2 uniform, 3 predicate and 4 uniform predicate; the
# number of a predicate is under 8. 0 is none.

struct Code {
  # A kernel and the functions that it can call, decoded, so that replay needs no table for any GPU.
  architecture @0 :Text;
  entry @1 :UInt32;                    # An instruction.
  instructions @2 :List(Instruction);  # At least one, in order of address.

  # Each instruction in turn takes its slice of these five lists. They are flat because pointers compress badly.
  operands @3 :List(Operand);
  accesses @4 :List(Access);
  registers @5 :List(Register);  # Those that it writes, in the order of a step's values, then those that it reads.
  targets @6 :List(UInt32);      # Instructions to which it may branch or call.
  strings @7 :Data;              # Its text, opcode and modifiers, then each operand's text; a NUL ends each.

  functions @8 :List(Function);  # In order, covering every instruction once.
  files @9 :List(File);
  locations @10 :List(SourceLocation);
  unwind @11 :List(UnwindRule);  # In order of `first`.
  debugImage @12 :Data;          # The relocated ELF, if it describes variables.

  struct Instruction {
    distance @0 :UInt64;  # Its address less that of the one before; for the first, its address.
    decoded @1 :Bool;     # If not, the recorder did not know its opcode, and its slices of the lists are empty.
    guard @2 :Register;   # A predicate, or none.
    guardInverted @3 :Bool;
    flow @4 :Flow;
    function @5 :UInt32;  # The one that covers it.
    location @6 :UInt32;  # Optional: its innermost source line.
    operands @7 :UInt16;
    accesses @8 :UInt16;
    writes @9 :UInt16;
    reads @10 :UInt16;
    targets @11 :UInt32;
  }
  enum Flow { next @0; branch @1; call @2; return @3; exit @4; trap @5; barrier @6; warpSync @7; }

  struct Operand {
    kind @0 :Kind;
    written @1 :Bool;
    negated @2 :Bool;
    inverted @3 :Bool;
    absolute @4 :Bool;
    width @5 :UInt8;    # In registers.
    reg @6 :Register;
    value @7 :UInt64;   # An immediate's bits, or which of the instruction's accesses a memory operand is.
    enum Kind { register @0; immediate @1; memory @2; special @3; other @4; }
  }

  struct Access {
    # A lane's address is base * scale + uniform + offset, truncated to 32 bits unless one of the two registers is wide.
    space @0 :Space;
    kind @1 :Kind;
    size @2 :UInt16;   # Bytes for each lane; 0 if the operands do not determine the address or the size.
    bank @3 :UInt8;    # Of constant memory.
    scale @4 :UInt8;
    wideBase @5 :Bool;
    wideUniform @6 :Bool;
    base @7 :Register;
    uniform @8 :Register;
    offset @9 :Int64;
    loaded @10 :Register;  # The first that receives the bytes unconverted.
    stored @11 :Register;  # The first of the bytes stored, or of an atomic's operand.
    storesZero @12 :Bool;
    enum Kind { read @0; write @1; atomic @2; }
  }

  struct Function {
    symbol @0 :Text;
    first @1 :UInt32;
    count @2 :UInt32;
  }

  struct File {
    path @0 :Text;
    size @1 :UInt64;  # As the compiler saw it, like its time; 0 if unknown.
    modified @2 :UInt64;
  }

  struct SourceLocation {
    file @0 :UInt32;
    line @1 :UInt32;
    inlined @2 :Text;   # The inlined function that holds the line.
    caller @3 :UInt32;  # Optional: where that function was called, which is an earlier location.
  }

  struct UnwindRule {
    # How to find the caller, before each instruction from `first` up to the next rule's.
    first @0 :UInt32;
    frameRegister @1 :Register;  # The frame's base is this plus the offset.
    frameOffset @2 :Int32;
    returnRegister @3 :Register; # The return address is the base below plus the caller's value of this.
    wideReturn @4 :Bool;
    returnBase @5 :UInt64;
    saved @6 :List(Saved);
    struct Saved {
      reg @0 :Register;
      offset @1 :Int32;  # In local memory, from the frame's base.
    }
  }
}

# ---- Warps

struct Warps {
  items @0 :List(Warp);

  struct Warp {
    run @0 :UInt32;
    device @1 :UInt32;
    launch @2 :UInt64;    # Optional.
    kernel @3 :UInt32;
    code @4 :UInt32;
    gridX @5 :UInt32;     # No size is 0.
    gridY @6 :UInt32;
    gridZ @7 :UInt32;
    threadsX @8 :UInt32;  # A block has 65,536 threads at most.
    threadsY @9 :UInt32;
    threadsZ @10 :UInt32;
    blockX @11 :UInt32;   # Inside the grid.
    blockY @12 :UInt32;
    blockZ @13 :UInt32;
    index @14 :UInt32;    # Lane 0 is thread 32 * index of the block, which exists.
    fromEntry @15 :Bool;  # Its first step is the kernel's first instruction.
    hasWindows @16 :Bool;
    started @17 :UInt64;  # Optional: the GPU's clock at its entry, in nanoseconds.
    sharedWindow @18 :UInt64;  # Where generic addresses show shared memory, for 4 GiB,
    localWindow @19 :UInt64;   # and local memory, for 16 MiB. This one is tried first.
  }
}

struct Stop {
  # What the recorder read from a stopped GPU.
  warps @0 :List(StoppedWarp);  # Those that had not exited, once each. The first with an exception is primary.
  registers @1 :Data;           # Theirs after their last steps, in the step codec.
  orphan @2 :Exception;         # One that no warp owns; null if there is none.
  orphanKernel @3 :UInt32;      # Optional.
  orphanCode @4 :UInt32;        # Optional. The orphan's instruction lies in it.
  orphanLaunch @5 :UInt64;      # Optional.
  otherFaultedWarps @6 :UInt32; # Seen in blocks that were not recorded.
  lastStarted @7 :UInt64;       # Optional: events after this launch were only queued, or ran concurrently.
  stack @8 :Range;              # Each thread's, in local memory; null if unknown.
  images @9 :List(Image);
  imageBytes @10 :Data;         # Of each image in turn.
  unmapped @11 :List(Range);    # Global pages that a reported instruction accessed and that are not mapped on the GPU.
  hostMappings @12 :List(HostMapping);
  mappings @13 :List(Range);    # The driver's mappings of global memory, in order and disjoint; empty if unknown.
  isUnmappedInferred @14 :Bool; # `unmapped` was not tested, but found by elimination.

  struct StoppedWarp {
    warp @0 :UInt32;
    valid @1 :UInt32;       # Masks of lanes: those that had not exited,
    active @2 :UInt32;      # that were to run next,
    inDriver @3 :UInt32;    # and that were inside a driver routine.
    next @4 :List(UInt32);  # Optional, for each of the 32 lanes: the instruction that it would execute next.
    clobbered @5 :List(Register);   # The recorder's scratch registers, whose values may be unknown.
    mismatched @6 :List(Register);  # These differ from what the steps give.
    sharedSize @7 :UInt32;
    exception @8 :Exception;        # Null if it has none.
    calls @9 :List(List(UInt32));   # Empty, or for each lane the call instructions that it is inside, innermost first.
    forecasts @10 :List(Forecast);  # Only for a hang in a core dump.
  }

  struct Forecast {
    # What some lanes did when their block alone was emulated forwards from the stop. None of it is history.
    lanes @0 :UInt32;
    outcome @1 :Outcome;
    stepCount @2 :UInt32;  # Warp instructions that the block executed.
    head @3 :UInt32;       # The first instruction of the loop, unless the outcome is blockExits,
    tail @4 :UInt32;       # and the one that branches back to it.
    hasExit @5 :Bool;
    polls @6 :List(PolledLoad);  # At most 4.
    enum Outcome { blockExits @0; repeats @1; stillRunning @2; unknownCondition @3; }
  }

  struct PolledLoad {
    instruction @0 :UInt32;
    space @1 :Space;
    address @2 :UInt64;
    size @3 :UInt8;  # At most 8.
    hasValue @4 :Bool;
    value @5 :UInt64;
  }

  struct Exception {
    kind @0 :Kind;
    driverName @1 :Text;
    instruction @2 :UInt32;  # Optional: the one that the hardware reports.
    lanes @3 :UInt32;
    message @4 :Text;        # The condition of a failed assert.
    enum Kind {
      illegalAddress @0; misalignedAddress @1; outOfRange @2; invalidAddressSpace @3; stackOverflow @4; assert @5;
      trap @6; illegalInstruction @7; invalidPc @8; other @9; hang @10; interrupted @11;
      outOfBounds @12; uninitialised @13; notANumber @14; race @15;  # Failed checks: the warp stops before the instruction.
    }
  }

  struct Image {
    space @0 :Space;
    warp @1 :UInt32;  # Unless the space is global: a warp of the block (shared), thread (local) or launch (constant).
    lane @2 :UInt8;   # Under 32.
    bank @3 :UInt8;
    address @4 :UInt64;
    size @5 :UInt32;
  }

  struct HostMapping {
    range @0 :Range;
    name @1 :Text;  # "heap", "stack", "anonymous", or a file's name without its directory.
  }
}

# ---- Data that finishing adds. All of it is derived from the frames above.

struct Summaries {
  items @0 :List(Summary);
  sets @1 :List(List(UInt32));  # Sets of instructions, as pairs: how many to skip, then how many are in the set.

  # Each summary in turn takes its slice of these lists.
  accessedRanges @2 :List(AccessedRange);
  marks @3 :List(Mark);

  struct Summary {
    set @0 :UInt16;          # The instructions that occur in the chunk.
    rangeCount @1 :UInt16;
    marks @2 :UInt16;
    unknownWrites @3 :Bool;  # It may write memory outside its ranges.
    exited @4 :UInt32;       # The lanes that exit in it.
    patched @5 :Bool;        # It has patches.
  }

  struct AccessedRange {
    # Together these cover each access of the chunk whose address is known.
    space @0 :Space;
    written @1 :Bool;
    size @2 :UInt64;
    start @3 :UInt64;
  }

  struct Mark {
    # The first step after a block-wide barrier has released the warp, or one before which steps are missing.
    distance @0 :UInt32;  # Steps from the mark before, or from the chunk's start. It stays inside the chunk.
    barrier @1 :UInt32;   # Optional: the barrier's instruction. None for missing steps.
  }
}
