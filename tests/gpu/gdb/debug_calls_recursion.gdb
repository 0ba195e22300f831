# For cuda-gdb on debug_calls built with -G, and for cudarr replay on its recording.
set trace-commands on
tbreak debug_calls.cu:13
run
backtrace
up
print n
up
print doubled
frame 4
print t
frame 0
finish
next
print rest
