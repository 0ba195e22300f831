cudarr_layer(analysis USES replayer emulator OPTIONS -fno-exceptions)
