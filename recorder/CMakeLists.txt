if(NOT CUDARR_RECORDER)
  return()
endif()
cudarr_layer(recorder USES schema cubin LIBRARIES lib::cuda_headers EXCLUDE /recorder/agent/)
