"""What is kept on disk: the work folder, safe writing, and the manifests that describe data sets and runs."""
