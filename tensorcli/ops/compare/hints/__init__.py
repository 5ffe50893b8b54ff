"""Why a tensor differs. Each explanation is tested on the data before it is given."""
