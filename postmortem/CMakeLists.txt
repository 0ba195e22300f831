cudarr_layer(postmortem USES analysis emulator LIBRARIES lib::xxhash lib::zlib SEPARATE_UNITS reexecution
             OPTIONS -fno-exceptions)
