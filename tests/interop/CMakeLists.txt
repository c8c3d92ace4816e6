# Tensors and files go both ways between Sinter and the real NumPy, PyTorch and safetensors.

sinter_why_not(reason host sinter::safetensors sinter::dlpack)
if(NOT SINTER_REFERENCE_PYTHON)
  set(reason "SINTER_REFERENCE_PYTHON does not name a Python with PyTorch and NumPy")
endif()
if(reason)
  sinter_skip(interop "${reason}")
  return()
endif()

add_library(interop_bridge MODULE bridge.cpp)
target_link_libraries(interop_bridge PRIVATE sinter::safetensors sinter::dlpack sinter_host_unoptimised)
target_compile_options(interop_bridge PRIVATE -O0)
sinter_strict_warnings(interop_bridge)
sinter_add_run(interop host
  COMMAND "${SINTER_REFERENCE_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/interop_test.py" $<TARGET_FILE:interop_bridge>)
