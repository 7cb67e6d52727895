# The classifier, its page and `watch`, without PyTorch. docs/home-assistant.md shows how to run it.
FROM python:3.12-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir "/source[video,mqtt]" \
    && useradd --uid 1000 --no-create-home everlearn \
    && install --directory --owner everlearn /data

# Models, their review queues and the encoder's weights all live in the one volume.
ENV HOME=/data
VOLUME /data
WORKDIR /data
USER 1000
EXPOSE 8000

ENTRYPOINT ["everlearn"]
CMD ["serve", "model.everlearn", "--host", "0.0.0.0"]
