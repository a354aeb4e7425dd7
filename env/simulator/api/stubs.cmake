# Generates the stub functions. `{a,b}` in a name expands as in a shell.

set(stub_source "#include \"env/simulator/api/library_handle.h\"\nusing namespace snugfit::sim;\n")

function(add_stubs parameters body)
  set(names ${ARGN})
  while(names)
    list(POP_FRONT names name)
    if(name MATCHES "^([^{]*){([^}]*)}(.*)$")
      set(head "${CMAKE_MATCH_1}")
      set(tail "${CMAKE_MATCH_3}")
      string(REPLACE "," "${tail};${head}" expanded "${CMAKE_MATCH_2}")
      list(APPEND names "${head}${expanded}${tail}")
    else()
      string(APPEND stub_source "SIM_EXPORT int ${name}(${parameters}) { ${body} }\n")
    endif()
  endwhile()
  set(stub_source "${stub_source}" PARENT_SCOPE)
endfunction()

# Setters and destructors, which have no outputs.
add_stubs("" "return 0;"
  __cudaRegister{FatBinaryEnd,Function,Var} __cudaUnregisterFatBinary
  cudaFuncSet{Attribute,CacheConfig} cudaProfiler{Start,Stop}
  cuFuncSet{Attribute,CacheConfig} cuModuleUnload cuCtxSetLimit
  cublasSet{SmCountTarget,Workspace_v2}
  cublasLt{MatmulDesc,MatmulPreference,MatrixLayout}{Destroy,SetAttribute}
  cudnnDestroy{Activation,Convolution,Filter,Pooling,SpatialTransformer,Tensor}Descriptor
  cudnnSet{Activation,ConvolutionNd,FilterNd,Pooling2d,SpatialTransformerNd,TensorNd}Descriptor
  cudnnSetConvolution{GroupCount,MathType}
  cuptiActivity{Disable,Enable,FlushAll,PushExternalCorrelationId,SetAttribute}
  cuptiActivityEnable{CudaEventDeviceTimestamps,DriverApi,RuntimeApi}
  cuptiActivityRegister{Callbacks,TimestampCallback} cuptiEnable{Callback,Domain}
  cupti{Finalize,Unsubscribe})

# Descriptors, whose contents are never read.
add_stubs("void** descriptor" "static char token; *descriptor = &token; return 0;"
  cublasLt{MatmulDesc,MatmulPreference,MatrixLayout}Create
  cudnnCreate{Activation,Convolution,Filter,Pooling,SpatialTransformer,Tensor}Descriptor
  cuptiSubscribe)

# Kernels, whose only outputs are in device memory.
set(cublas_kernel "launch_library_kernel(__func__, handle->stream, kCublasExecutionFailed)")
add_stubs("LibraryHandle* handle" "return ${cublas_kernel};"
  cublas{D,C,Z}gemm_v2 cublasSgemmEx cublasGemmStridedBatchedEx
  cublas{S,D,C,Z}{gemmBatched,gemmStridedBatched,gemv_v2,getrfBatched,trsm_v2,trsmBatched})
add_stubs("LibraryHandle* handle"
  "return handle->pointer_mode != 0 ? ${cublas_kernel} : report_unsimulated(__func__, kCublasNotSupported);"
  cublas{S,D}dot_v2 cublas{C,Z}dot{c,u}_v2 cublasDotEx)
add_stubs("LibraryHandle* handle"
  "return launch_library_kernel(__func__, handle->stream, kCudnnExecutionFailed);"
  cudnnBatchNormalization{BackwardEx,ForwardInference,ForwardTrainingEx}
  cudnnConvolution{BackwardData,BackwardFilter,BiasActivationForward,Forward} cudnnPoolingForward
  cudnnSpatialTf{GridGenerator,Sampler}{Backward,Forward})

# Unsupported functions, which return their library's error code. They must be defined, because the
# real library must never receive a simulator handle.
add_stubs("" "return 801;" cuGetExportTable)  # NVRTC calls it, and tolerates the error.
add_stubs("" "return 1;" cuptiGetCallbackName)  # The profiler iterates until this fails.
add_stubs("" "return report_unsimulated(__func__, 801);"
  cudaMallocManaged
  cudaMemPool{GetAttribute,SetAccess,SetAttribute} cudaGetSymbolAddress cudaMemcpyToSymbol
  cudaGraph{AddNode,ConditionalHandleCreate,DebugDotPrint,RetainUserObject}
  cudaStreamUpdateCaptureDependencies cudaUserObject{Create,Release}
  cudaDevice{Get,Set}GraphMemAttribute cudaLibraryLoad{Data,FromFile}
  cuLink{AddData_v2,Complete,Create_v2} cuTensorMapEncode{Tiled,Im2col} cuStreamWriteValue32_v2
  cuCtxGetLimit cuOccupancyMaxActiveClusters
  cuCtxFromGreenCtx cuGreenCtx{Create,Destroy,StreamCreate} cuDevSmResourceSplitByCount
  cuDeviceGetDevResource cuDevResourceGenerateDesc cuMulticast{AddDevice,BindMem,Create,Unbind})
add_stubs("" "return report_unsimulated(__func__, kCublasNotSupported);"
  cublas{S,D,C,Z}{gels,geqrf,getrs}Batched cublasLtMatmulAlgo{Check,Init})
add_stubs("" "return report_unsimulated(__func__, kCudnnNotSupported);"
  cudnnBackendCreateDescriptor cudnnCreate{CTCLoss,Dropout,RNN,RNNData}Descriptor
  cudnnDropoutGetStatesSize cudnnGet{Filter,Tensor}NdDescriptor)
add_stubs("" "return report_unsimulated(__func__, 1);" cusolverDnCreate cusparseCreate)
add_stubs("" "return report_unsimulated(__func__, 16);" cufftCreate)

file(CONFIGURE OUTPUT stubs.cpp CONTENT "${stub_source}" @ONLY)
