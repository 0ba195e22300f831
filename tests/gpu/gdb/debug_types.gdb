# For cuda-gdb on debug_types built with -G, and for cudarr replay on its recording.
set trace-commands on
break debug_types.cu:45
run
delete
cuda thread 1
print total
print point.x
print copy
finish
tbreak debug_types.cu:78
continue
cuda thread 1
print letter
print tiny
print big
print third
print colour
print flags
print sign
print packed
print bits
print square.corner
print shape->id
print last.value
print first.next->letters
print grid
print same
print word
print *text
print vector
print half_value
print brain
print total
print sides
print origin
print given
ptype packed
whatis big
next
print sum
