# One image for every pipeline step and for the server.
#   docker build --platform linux/amd64 -t IMAGE .                      steps on the CPU
#   docker build --platform linux/amd64 -t IMAGE --build-arg GPU=1 .    adds the CUDA libraries
ARG BASE_IMAGE=python:3.14-slim-bookworm
FROM ${BASE_IMAGE}

# GKE and Vertex AI mount the GPU driver under /usr/local/nvidia.
ENV PATH=/opt/venv/bin:/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1

# Kubeflow's launcher keeps a step's artifacts under /gcs, /s3 or /minio.
RUN useradd --uid 1000 --create-home towerline \
    && install -d -o towerline /gcs /s3 /minio

# pip compiles bytecode as it installs, which a step could not do: its user cannot write here.
COPY requirements.txt /opt/
RUN python3 -m venv /opt/venv && pip install --no-deps -r /opt/requirements.txt

# Pinned here, since requirements.txt would bring these gigabytes to every laptop. Naming the extra
# makes pip refuse pins that a newer TensorFlow no longer accepts.
ARG GPU=0
RUN if [ "${GPU}" != 0 ]; then pip install -c /opt/requirements.txt "tensorflow[and-cuda]" \
    nvidia-cublas-cu12==12.9.3.13 nvidia-cuda-cccl-cu12==12.9.27 nvidia-cuda-cupti-cu12==12.9.79 \
    nvidia-cuda-nvcc-cu12==12.9.86 nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-cuda-runtime-cu12==12.9.79 \
    nvidia-cudnn-cu12==9.29.0.40 nvidia-cufft-cu12==11.4.1.4 nvidia-curand-cu12==10.3.10.19 \
    nvidia-cusolver-cu12==11.7.5.82 nvidia-cusparse-cu12==12.5.10.65 nvidia-nccl-cu12==2.32.7 \
    nvidia-nvjitlink-cu12==12.9.86 nvidia-nvshmem-cu12==3.9.1; fi

COPY . /opt/source
RUN pip install --no-deps /opt/source && pip check

USER 1000
WORKDIR /home/towerline
ENTRYPOINT ["towerline"]
