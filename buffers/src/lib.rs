//! Owned buffers and pools over mapped memory.
