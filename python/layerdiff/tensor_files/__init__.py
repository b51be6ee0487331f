"""Files of named tensors. They serve as inputs and as recorded targets."""
