cudarr_layer(common)
