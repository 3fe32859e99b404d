from train import train

train("/data/without-code")
