from kubectl_gpu_top.cli import main

main.main()
