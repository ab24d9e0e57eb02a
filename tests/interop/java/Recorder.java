import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * An application's callbacks. They note what they are given, and each message says in its user
 * properties how they are to answer.
 */
public class Recorder {
    private final ConcurrentLinkedQueue<Object> events = new ConcurrentLinkedQueue<>();

    /** What happened since the last call, as JSON. */
    public String drain() throws IllegalAccessException {
        List<Object> taken = new ArrayList<>();
        for (Object event; (event = events.poll()) != null; ) {
            taken.add(event);
        }
        return Bridge.json(taken);
    }

    /** Fails a message "failures" times, asking for its retry at level "retryLevel". */
    public MessageListenerConcurrently concurrently() {
        return (messages, context) -> {
            MessageExt message = note(messages.get(0));
            context.setDelayLevelWhenNextConsume(number(message, "retryLevel"));
            return fails(message)
                ? ConsumeConcurrentlyStatus.RECONSUME_LATER
                : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    }

    public MessageListenerOrderly orderly() {
        return (messages, context) -> {
            context.setSuspendCurrentQueueTimeMillis(50);
            return fails(note(messages.get(0)))
                ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT
                : ConsumeOrderlyStatus.SUCCESS;
        };
    }

    /** Answers each request with its body in upper case. */
    public MessageListenerConcurrently replying(DefaultMQProducer producer) {
        return (messages, context) -> {
            MessageExt request = note(messages.get(0));
            String text = new String(request.getBody(), StandardCharsets.UTF_8).toUpperCase();
            try {
                producer.send(MessageUtil.createReplyMessage(request, text.getBytes(StandardCharsets.UTF_8)));
            } catch (Exception error) {
                error.printStackTrace();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    }

    /** Ends a transaction as "local" says, and answers check-backs, which it notes, with `verdict`. */
    public TransactionListener transactions(String verdict) {
        return new TransactionListener() {
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.valueOf(message.getUserProperty("local"));
            }

            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                note(message);
                return LocalTransactionState.valueOf(verdict);
            }
        };
    }

    public SendCallback sendCallback() {
        return new SendCallback() {
            public void onSuccess(SendResult result) {
                events.add(result);
            }

            public void onException(Throwable error) {
                events.add(Map.of("sendStatus", error.toString()));
            }
        };
    }

    private MessageExt note(MessageExt message) {
        try {
            Map<String, Object> copy = Bridge.fields(message);
            copy.put("receivedAt", System.currentTimeMillis());
            copy.put("sequence", System.nanoTime());
            events.add(copy);
        } catch (IllegalAccessException error) {
            throw new IllegalStateException(error);
        }
        return message;
    }

    private static boolean fails(MessageExt message) {
        return message.getReconsumeTimes() < number(message, "failures");
    }

    private static int number(MessageExt message, String property) {
        String text = message.getUserProperty(property);
        return text == null ? 0 : Integer.parseInt(text);
    }
}
