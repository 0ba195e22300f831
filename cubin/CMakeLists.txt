cudarr_layer(cubin USES sass LIBRARIES lib::elfutils OPTIONS -fno-exceptions)
