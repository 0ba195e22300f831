cudarr_layer(replayer USES schema cubin SEPARATE_UNITS expression session)
