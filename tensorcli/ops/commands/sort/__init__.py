"""`sort`: short lines in blocks, long ones with all workers, and the longest through scratch files."""
