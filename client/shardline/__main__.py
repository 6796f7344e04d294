"""`python -m shardline`, the same as the command `shardline`."""

from shardline.cli import main

if __name__ == "__main__":
    main(prog_name="shardline")
