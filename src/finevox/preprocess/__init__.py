"""From a dataset's fingerprint to a plan, and the steps that training and prediction share."""
