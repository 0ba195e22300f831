# For cuda-gdb on debug_calls built with -G, and for cudarr replay on its recording.
set trace-commands on
break twice
break factorial
run
backtrace
continue
print n
delete
tbreak debug_calls.cu:48
continue
cuda thread 3
print result
cuda thread 2
print result
