"""The CRF and clean-up behind a network: on any model's output, and fitted to labelled cases."""
