"""`copy`: to new names, or into a part of an existing tensor."""
