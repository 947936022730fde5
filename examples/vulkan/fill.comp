// Stands for a renderer: draws one bright spot in each row of an image, further right each frame.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) writeonly buffer Image { float pixels[]; };
layout(push_constant) uniform Constants {
  Image image;
  uint frame;
  uint dark_row;  // This row is all -Inf.
};

void main() {
  uint row = gl_WorkGroupID.x;
  uint column = gl_LocalInvocationID.x;
  float brightness = column == (row + frame) % 64 ? 20.0 : 0.0;
  image.pixels[row * 64 + column] = row == dark_row ? uintBitsToFloat(0xff800000u) : brightness;
}
