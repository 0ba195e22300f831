cudarr_layer(query USES analysis LIBRARIES lib::sqlite OPTIONS -fno-exceptions)
