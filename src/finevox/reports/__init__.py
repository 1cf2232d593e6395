"""Pages and pictures that let people see a result. Nothing here needs torch."""
