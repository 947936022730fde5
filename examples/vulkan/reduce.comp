// Stands for a later pass: finds each row's centre of mass, from the weights that Andon computed.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(push_constant) uniform Constants {
  Floats weights;
  Floats centres;
};

void main() {
  uint row = gl_WorkGroupID.x;
  float centre = 0.0;
  for (uint column = 0; column < 64; ++column) centre += weights.at[row * 64 + column] * column;
  centres.at[row] = centre;
}
