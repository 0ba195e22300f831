# For cuda-gdb on lab_add built with -G, and for cudarr replay on its recording.
set trace-commands on
break kernel_add
run
delete
cuda block 0 thread 0
backtrace
print blockDim.x
print gridDim
print n
next
print tid
next
print i
print x[1]
next
print result[0]
print (1e-6*x[20])+(1e-7*y[20])+0.25
next
print i
print tid
info locals
print x[4096]@3
print/x i
print sizeof(*x)
whatis x
x/2fg x
cuda thread 10
print i
print threadIdx
cuda block thread
