/* The capture entry points of CUDA 13.5 that the simulator lacks. Each uses only its stream. */
int cudaStreamBeginCapture(void* stream, int mode);
int cudaStreamEndCapture(void* stream, void** graph);

enum { kRelaxedMode = 2 };
static void* graph;

#define DEFINE_BEGIN(name) \
  int name(void* stream) { return cudaStreamBeginCapture(stream, kRelaxedMode); }
#define DEFINE_END(name) \
  int name(void* stream) { return cudaStreamEndCapture(stream, &graph); }

DEFINE_BEGIN(cudaStreamBeginCapture_ptsz)
DEFINE_BEGIN(cudaStreamBeginCaptureToGraph_ptsz)
DEFINE_BEGIN(cudaStreamBeginRecaptureToGraph)
DEFINE_BEGIN(cudaStreamBeginRecaptureToGraph_ptsz)
DEFINE_BEGIN(cuStreamBeginCapture)
DEFINE_BEGIN(cuStreamBeginCapture_ptsz)
DEFINE_BEGIN(cuStreamBeginCapture_v2_ptsz)
DEFINE_BEGIN(cuStreamBeginCaptureToGraph_ptsz)
DEFINE_BEGIN(cuStreamBeginCaptureToCig)
DEFINE_BEGIN(cuStreamBeginCaptureToCig_ptsz)
DEFINE_BEGIN(cuStreamBeginRecaptureToGraph)
DEFINE_BEGIN(cuStreamBeginRecaptureToGraph_ptsz)
DEFINE_END(cudaStreamEndCapture_ptsz)
DEFINE_END(cuStreamEndCapture_ptsz)
DEFINE_END(cuStreamEndCaptureToCig)
DEFINE_END(cuStreamEndCaptureToCig_ptsz)
