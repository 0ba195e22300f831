# For cuda-gdb on enum_param built with -G, and for cudarr replay on its recording.
set trace-commands on
tbreak enum_param.cu:25
run
cuda block 0 thread 3
until
until
print field
advance 29
print/x reversed
print data[tid]
