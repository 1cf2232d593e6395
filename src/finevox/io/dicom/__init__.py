"""DICOM series, and the DICOM-SEG and RTSTRUCT objects that refer to them."""
