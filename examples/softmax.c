/* A softmax from C, over the caller's own buffers, and a guard's report of a bad row. */
#include <andon/andon.h>
#include <dlpack/dlpack.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void check(andon_status status) {
  if (status == ANDON_OK) return;
  fprintf(stderr, "%s\n", andon_last_error());
  exit(EXIT_FAILURE);
}

static andon_tensor matrix(float* data, int64_t* shape) {
  return (andon_tensor){.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                        .dl_tensor = {.data = data,
                                      .device = {kDLCPU, 0},
                                      .ndim = 2,
                                      .dtype = {kDLFloat, 32, 1},
                                      .shape = shape}};
}

int main(void) {
  andon_graph* graph = NULL;
  check(andon_graph_parse("input x: f32[rows, 4]\ny = softmax(x)\noutput y\n", "softmax", &graph));
  andon_executable* softmax = NULL;
  check(andon_compile(graph, NULL, NULL, &softmax));
  andon_graph_destroy(graph);

  float x[2][4] = {{0, 0, 0, 0}, {3, 3, -INFINITY, -INFINITY}};
  float y[2][4];
  int64_t shape[] = {2, 4};
  const andon_tensor input = matrix(&x[0][0], shape);
  andon_tensor output = matrix(&y[0][0], shape);
  const andon_tensor* inputs[] = {&input};
  andon_tensor* outputs[] = {&output};
  check(andon_run(softmax, inputs, 1, outputs, 1));
  for (int row = 0; row < 2; ++row) {
    printf("%.2f %.2f %.2f %.2f\n", y[row][0], y[row][1], y[row][2], y[row][3]);
  }

  x[1][0] = x[1][1] = -INFINITY;
  if (andon_run(softmax, inputs, 1, outputs, 1) == ANDON_ERROR_GUARD) {
    const andon_report* report = andon_last_report();
    printf("%s made by %s on line %d, in row %d\n", report->kind, report->op, report->line,
           (int)report->index[0]);
  }
  andon_executable_destroy(softmax);
  return EXIT_SUCCESS;
}
