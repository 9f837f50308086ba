"""The probe worker, and the GPU that it runs on."""
