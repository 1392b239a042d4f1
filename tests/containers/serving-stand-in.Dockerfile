# The embedded server behind the entrypoint, flags and variables of tensorflow/serving. For tests only.
FROM docker.io/molbeam/predictor:0.1.0
USER root
COPY services/serving/molbeam_serving /app/molbeam_serving
RUN printf '%s\n' '#!/bin/bash' 'exec python -m molbeam_serving.embedded --host=0.0.0.0 "$@"' > /usr/bin/tensorflow_model_server \
    && printf '%s\n' '#!/bin/bash' \
        'tensorflow_model_server --port=8500 --rest_api_port=8501 --model_name="$MODEL_NAME" --model_base_path="$MODEL_BASE_PATH/$MODEL_NAME" "$@"' \
        > /usr/bin/tf_serving_entrypoint.sh \
    && chmod +x /usr/bin/tensorflow_model_server /usr/bin/tf_serving_entrypoint.sh && mkdir /models
ENV MODEL_NAME=model MODEL_BASE_PATH=/models
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]
CMD []
