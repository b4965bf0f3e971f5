trap 'echo saved > $GPUHPC_CHECKPOINT_DIR/step; exit' TERM
[ -e $GPUHPC_CHECKPOINT_DIR/step ] || echo begun > $GPUHPC_CHECKPOINT_DIR/step
echo train | tee -a starts
until [ -e go ]; do sleep 0.1 || true; done
