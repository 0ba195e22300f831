# For cuda-gdb on debug_calls built with -G, and for cudarr replay on its recording.
set trace-commands on
tbreak debug_calls.cu:41
run
print shadow
next
print t
info locals
next
