# For cuda-gdb on debug_calls built with -G, and for cudarr replay on its recording.
set trace-commands on
tbreak debug_calls.cu:7
run
cuda thread 2
backtrace
print slot
print index
print *this
info args
up
print ring
tbreak debug_calls.cu:37
continue
cuda thread 2
print shadow
info locals
