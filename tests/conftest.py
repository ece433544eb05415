import os

# The command would otherwise keep compiled programs in the user's own cache folder.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
