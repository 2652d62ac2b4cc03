//! The guest's memory layout, shared by the boot stub and the image builder.
