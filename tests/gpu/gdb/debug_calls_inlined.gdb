# For cuda-gdb on debug_calls built with -G, and for cudarr replay on its recording.
set trace-commands on
tbreak debug_calls.cu:39
run
backtrace
step
backtrace
next
print sum
step
backtrace
next
print doubled
up
print sum
down
step
backtrace
print n
