import sys

from gpu_probe import run

sys.exit(run.main(sys.argv[1:]))
