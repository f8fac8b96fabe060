"""The model, on tensors alone. It is built from a `ModelSpec`, and reads neither a data set nor the user's config."""
