# For cuda-gdb on debug_memory built with -G, and for cudarr replay on its recording.
set trace-commands on
tbreak debug_memory.cu:14
run
cuda thread 0
print offset
print weights
next
print tile[0]
print tile[5]
next
print scaled[1]
tbreak debug_memory.cu:23
continue
cuda thread 0
print leader
print visits
print tile[60]@4
print *opposite
print mirrored
x/4dw tile
whatis tile
cuda thread 39
print mirrored
print t
print tables::primes
