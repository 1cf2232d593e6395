"""From paths of scans to files of masks, on this machine or on a cluster."""
