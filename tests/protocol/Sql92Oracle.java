import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.broker.filter.MessageEvaluationContext;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.filter.SqlFilter;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;

/**
 * Judges messages with Apache's own filter. Both files hold one Base64 text on each line. Prints a
 * line for each expression: "invalid", or a 1 or 0 for each message.
 */
public class Sql92Oracle {
    public static void main(String[] files) throws Exception {
        List<Map<String, String>> messages = new ArrayList<>();
        for (String properties : read(files[1])) {
            messages.add(MessageDecoder.string2messageProperties(properties));
        }
        for (String text : read(files[0])) {
            StringBuilder verdicts = new StringBuilder();
            try {
                Expression expression = new SqlFilter().compile(text);
                messages.forEach(message -> verdicts.append(matches(expression, message) ? 1 : 0));
            } catch (MQFilterException e) {
                verdicts.append("invalid");
            }
            System.out.println("verdicts " + verdicts);
        }
    }

    /** The broker leaves out a message whose evaluation throws. */
    static boolean matches(Expression expression, Map<String, String> message) {
        try {
            return Boolean.TRUE.equals(expression.evaluate(new MessageEvaluationContext(message)));
        } catch (Exception e) {
            return false;
        }
    }

    static List<String> read(String file) throws Exception {
        List<String> texts = new ArrayList<>();
        for (String line : Files.readAllLines(Path.of(file))) {
            texts.add(new String(Base64.getDecoder().decode(line), StandardCharsets.UTF_8));
        }
        return texts;
    }
}
