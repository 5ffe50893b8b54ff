"""Files and folders on servers: HTTP, S3 and the Hugging Face hub. Only a job with a URL imports this."""
