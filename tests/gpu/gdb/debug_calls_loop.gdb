# For cuda-gdb on debug_calls built with -G, and for cudarr replay on its recording.
set trace-commands on
tbreak debug_calls.cu:46
run
cuda thread 3
print i
print result
tbreak debug_calls.cu:48
continue
cuda thread 3
print result
cuda thread 2
print result
