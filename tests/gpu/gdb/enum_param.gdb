# For cuda-gdb on enum_param built with -G, and for cudarr replay on its recording.
set trace-commands on
break bit_reverse
run
delete
cuda block 0 thread 1
print width
next
print tid
next
next
print field
next
next
print k
next
step
backtrace
print field
next
print b
next 2
print/t b
up
print k
down
finish
next
print bytes[0]
next
next
next
print/x bytes
next
next
next
print/x reversed
print field
print width
print (int)width
ptype field
whatis bytes
ptype width
x/4xb bytes
info locals
next
